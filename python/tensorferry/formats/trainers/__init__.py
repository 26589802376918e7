"""The folders of distributed trainers, which hold a file for each rank. Each is read as one whole model."""
