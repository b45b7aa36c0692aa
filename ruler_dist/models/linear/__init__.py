"""scikit-learn's linear models and GLMs."""
