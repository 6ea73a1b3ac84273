"""Steps: the ranks that a job's script starts, with no help from the scheduler.

`gangline step` is a shell script, since an image may have no Python (`client.sh`). It hands its
request to the SSH server of the gang's first host (`requests`). That server alone knows which GPUs
and ports are taken (`allocation`). It opens a session for each rank (`coordinator`), and the SSH
server of that rank's host starts it (`ranks`).
"""
