"""SSH without the ssh program: its configuration, host keys and identities, on paramiko."""
