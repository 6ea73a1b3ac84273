"""Name container images, and read what they say of themselves. Clients, server and hosts use it."""
