"""Where bytes come from and go to: files, folders, archives, standard streams and URLs."""
