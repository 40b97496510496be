"""A publisher at server A reaches subscribers at A and at B."""

from proton import Message
from proton.utils import BlockingConnection

from names import endpoints

PRICES = "sales/MQueues/prices"

connections = {name: BlockingConnection(endpoints(f"sales/Servers/{name}")[0]) for name in "AB"}
subscribers = {name: connection.create_receiver(PRICES) for name, connection in connections.items()}

connections["A"].create_sender(PRICES).send(Message(body="lemons 1.20"))

for name, subscriber in subscribers.items():
    print(f"at {name}:", subscriber.receive().body)
    subscriber.accept()
    connections[name].close()
