"""Object stores."""

CONNECTIONS = 192
