"""What each family's networks consist of, apart from any file layout. Formats, recipes and `nn` share this."""
