package request

import (
	"errors"
	"math"
	"testing"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

func tagged(since uint64, tags ...vfs.Tag) *Header {
	var e TagEncoder
	for _, tag := range tags {
		e.Add(tag)
	}
	parsed, _ := Parse(Payload(&Header{Producer: 1, Sequence: since + 1, Since: since, Tags: e.Tags}, nil, 0))
	return &parsed.Header
}

func TestALogSaysWhenItHasForgottenASlot(t *testing.T) {
	var p Producers
	tag := func(i uint64) vfs.Tag { return vfs.Tag{Slot: math.MaxUint64 - 5 + i, Sequence: 10} }
	for i := range uint64(maxSlots + 1) {
		p.Record(tagged(i, tag(i)), Result{Value: i})
	}
	if len(p.Slots) > maxSlots {
		t.Errorf("%d slots are kept", len(p.Slots))
	}
	later := tag(maxSlots)
	later.Sequence++
	if known, absent := p.Probe(tagged(0, tag(maxSlots))), p.Probe(tagged(0, later)); known.Value != 1 || absent != (Result{}) {
		t.Errorf("a recent slot: %+v, and its next write: %+v", known, absent)
	}
	if forgotten := p.Probe(tagged(0, tag(0))); !errors.Is(forgotten.Err.Err(), errcode.Unavailable) {
		t.Errorf("a forgotten slot: %+v", forgotten)
	}
	if fresh := p.Probe(tagged(maxSlots, tag(2*maxSlots))); fresh != (Result{}) {
		t.Errorf("a slot opened since: %+v", fresh)
	}
	if answer, _ := p.Answer(tagged(2*maxSlots, later, tag(maxSlots-1))); !errors.Is(answer.Err.Err(), errcode.Already) {
		t.Errorf("a batch with one repeated write: %+v", answer)
	}
}
