"""The application that joins every subject's routes and jobs, and what an operator needs of it."""
