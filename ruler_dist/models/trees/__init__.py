"""LightGBM and XGBoost: reading their files, averaging their trees, and writing them again."""
