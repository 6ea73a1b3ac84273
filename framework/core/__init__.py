"""Every scheduling decision, and nothing else: no socket, thread, clock or file.

`scheduler.Scheduler.handle` takes an event and the time, and returns actions.
"""
