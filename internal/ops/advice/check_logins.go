package advice

func (e *exam) failingLogins() []Finding {
	findings := e.failingPasswords()
	for _, issuer := range e.view.Issuers() {
		if !issuer.Failing {
			continue
		}
		findings = append(findings, found(Critical, sprintf("The keys of the issuer %s cannot be fetched.", issuer.Name),
			"Its tokens are refused, or will be within 15 minutes. KLQ0851E in the error log says why. Check that the issuer is running, and Endpoint and CAFile in qm.ini's JWKS stanza.")...)
	}
	return findings
}

func (e *exam) failingPasswords() []Finding {
	switch l := e.logins; {
	case l.Unusable != "":
		return found(Critical, "Only keelq's own users can log in.", sentence(l.Unusable),
			Fix{"Define that object, or see which others CONNAUTH could name", e.shell.mqsc("DISPLAY AUTHINFO(*)")})
	case l.DirectoryFault != "":
		return found(Critical, sprintf("Nobody can log in through the directory %s.", l.AuthInfo), sentence("it was tried just now: "+l.DirectoryFault),
			Fix{"Put the directory right, or check its definition", e.shell.mqsc("DISPLAY AUTHINFO(%s)", mqscName(l.AuthInfo))})
	}
	return nil
}

func (e *exam) promotions() (findings []Finding) {
	for _, p := range e.view.Promotions() {
		findings = append(findings, found(Warning, "Ordinary users can act as an administrator.", sentence(p.What),
			Fix{"Let clients keep their own rights", e.shell.mqsc("%s", p.Remedy)})...)
	}
	return findings
}
