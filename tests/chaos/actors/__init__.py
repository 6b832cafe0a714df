"""What users run on a deployment. Each notes what it was told, for the checker."""
