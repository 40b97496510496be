module waypost/clients

go 1.19

require github.com/Azure/go-amqp v1.4.0
