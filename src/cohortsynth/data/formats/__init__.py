"""One module for each kind of file or frame, holding its reader and its writer."""
