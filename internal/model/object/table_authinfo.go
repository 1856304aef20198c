package object

// The values of AUTHTYPE.
const (
	IDPWOS   = "IDPWOS"
	IDPWLDAP = "IDPWLDAP"
	CRLLDAP  = "CRLLDAP"
	OCSP     = "OCSP"
)

// Each AUTHTYPE has a default object, whose name is authInfoPrefix and the type.
const (
	authInfoPrefix  = "SYSTEM.DEFAULT.AUTHINFO."
	DefaultAuthInfo = authInfoPrefix + IDPWOS
)
