"""The MCP server. Each call is a `chisel COMMAND --json` in a process of its own, cut down for an agent."""
