// Package pin keeps go-amqp in this module's requirements.
package pin

import _ "github.com/Azure/go-amqp" // its integration tests are run from the module cache
