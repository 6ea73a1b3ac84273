"""The operations that users can request, with their permission checks. Independent of HTTP."""
