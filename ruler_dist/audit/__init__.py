"""What a reviewer needs beyond the rates, and the page that shows it all."""
