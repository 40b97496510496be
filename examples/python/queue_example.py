"""Sends one message to a queue and receives it, at the queue's home."""

from proton import Message
from proton.utils import BlockingConnection

from names import endpoints

ORDERS = "sales/MQueues/orders"

connection = BlockingConnection(endpoints(ORDERS)[0])
# Unlike in JMS, a message is persistent only if it says so.
connection.create_sender(ORDERS).send(Message(body="two crates of lemons", durable=True))

receiver = connection.create_receiver(ORDERS)
print(receiver.receive().body)
receiver.accept()
connection.close()
