"""The PyTorch models that export_models.py writes."""
