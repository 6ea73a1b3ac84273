"""What users can ask for, and who may. This package knows no HTTP."""
