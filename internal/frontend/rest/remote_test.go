package rest

import "testing"

func TestIBMsAddressesNameQueueManagers(t *testing.T) {
	for ibm, ours := range map[string]string{"R@QM1": "R", "R@QM2": "queue://QM2/R", "a/b@EU/HQ": "queue://EU%2FHQ/a/b", "": ""} {
		if got := fromIBMAddress(ibm, "QM1"); got != ours {
			t.Errorf("%s is read as %s", ibm, got)
		}
		if got := toIBMAddress(ours, "QM1"); got != ibm {
			t.Errorf("%s is written as %s", ours, got)
		}
	}
}
