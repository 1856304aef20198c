package server

import (
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/model/auth"
)

// loginXOAuth2 reads "user=NAME ^A auth=Bearer TOKEN ^A ^A". The token alone says who the client is.
func (c *conn) loginXOAuth2(response []byte) (who auth.Identity, _ []byte, err error) {
	if response, err = c.firstResponse(response); err != nil {
		return who, nil, err
	}
	for field := range strings.SplitSeq(string(response), "\x01") {
		if value, ok := strings.CutPrefix(field, "auth="); ok {
			who, err = c.server.manager.Login().CheckToken(c.ctx, value, c.remoteAddr())
			return who, nil, err
		}
	}
	return who, nil, reason.NotAuthorized.Errorf("the SASL XOAUTH2 response is malformed; send a field auth=Bearer TOKEN")
}
