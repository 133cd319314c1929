"""The cases and the tools of against_peers.py."""
