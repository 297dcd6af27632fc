package request

import (
	"math"
	"reflect"
	"testing"

	"github.com/tlogfs/tlogfs/tlog"
)

func TestAStampAndARetryMarkReachThePayload(t *testing.T) {
	want := Header{Group: 2, Producer: math.MaxUint64, Epoch: 4, Sequence: 5, After: 6, Since: 7, Tags: Tags{2, 2}}
	payload := append(Payload(&want, []byte("op"), 4), "runs"...)
	sent, err := Parse(payload)
	if err != nil || !reflect.DeepEqual(sent.Header, want) {
		t.Fatalf("got %+v, %v", sent.Header, err)
	}
	sent.Stamp(99)
	sent.MarkRetry()
	want.Time = 99
	want.Retry = true
	if got, err := Parse(payload); err != nil || !reflect.DeepEqual(got.Header, want) || string(got.Op) != "op" || string(got.Runs) != "runs" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAHeaderThatIsCutShortOrHasAnUnknownFlagIsRefused(t *testing.T) {
	command := make([]byte, headerStart+headerFields)
	for size := range len(command) + 1 {
		if _, err := Parse(tlog.NewPayload(command[:size], 0)); (err == nil) != (size == len(command)) {
			t.Errorf("%d bytes: got %v", size, err)
		}
	}
	command[flagsAt] = 4
	if _, err := Parse(tlog.NewPayload(command, 0)); err == nil {
		t.Error("an unknown flag is accepted")
	}
}
