// Pins go-amqp together with what its own tests import.
module github.com/keelq/keelq/test/interop/go-amqp

go 1.26.0

require github.com/Azure/go-amqp v1.7.0
