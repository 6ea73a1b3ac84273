"""The core's data: jobs, hosts and resources, with the classes that own them."""
