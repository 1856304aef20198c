package segment

import (
	"encoding/hex"
	"testing"
)

// Files outlive releases. If this fails, the change needs a new formatVersion.
func TestFormatIsUnchanged(t *testing.T) {
	const wantRun = "190080808080804003cc7ac460ffd9d43a7878783900808080808040035f7cc4616cd8d43909000000787878000c0011" +
		"0343bb6615cc7ac460ffd9d43a1f0115036103a65f0ad00f5f7cc4616cd8d4390900000002000000956c90853df10200" +
		"00002ac4fed32acd0104022cac0201d00f289219d323020a8ae2fad9020a5afc3e32270000004b51524e01aa5f235f"
	const wantRef = "01008f010104ac02010206d00f27aa5f235f"
	messages := typical(300, 2, 3)
	messages[1].after, messages[1].deadline, messages[1].GroupHash = 5, 1000, 9
	data, runs := contents(t, messages)
	if got := hex.EncodeToString(data); got != wantRun {
		t.Errorf("run %s", got)
	}
	if got := hex.EncodeToString(runs[0].ref.Append(nil)); got != wantRef {
		t.Errorf("ref %s", got)
	}
}
