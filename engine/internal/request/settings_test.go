package request_test

import (
	"testing"

	"github.com/fxamacker/cbor/v2"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/meta"
)

// A build of cluster version 1 refuses any other key, and settings are in every hello.
func TestDefaultSettingsAreEncodedAsTheFirstReleaseDid(t *testing.T) {
	const want = "{6: [false, 0], 7: [false, 0], 8: [false, 0], 9: [false, 0]}"
	if got, err := cbor.Diagnose(codec.Marshal(meta.Settings{})); got != want {
		t.Errorf("got %s and %v, want %s", got, err, want)
	}
}
