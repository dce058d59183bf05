"""Programs, their entry point, and the threads and workspace that they run on."""
