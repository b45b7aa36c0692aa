"""scikit-learn's gradient boosting and forests."""
