"""The registry of cloud providers."""

# The Account class of each. A new machine comes from the first that is set up. They load only when needed.
ACCOUNTS = {
    "broker": "chisel.cloud.providers.broker.account:BrokerAccount",
    "digitalocean": "chisel.cloud.providers.digitalocean.account:DigitalOceanAccount",
}
DEFAULT = "digitalocean"  # with none set up, its errors tell the user what to do
