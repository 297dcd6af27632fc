package request

import (
	"cmp"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// A producer recognises a retry by the node that made the batch. A tag recognises one write when another process
// retries it, in a batch of its own. Tags need cluster version 2.

// maxSlots bounds the slots that one log remembers.
const maxSlots = 4096

// Tags are the tags of the writes in a batch. Each is two varints, its difference from the one before.
type Tags []byte

// TagEncoder builds Tags. The zero value is ready to use.
type TagEncoder struct {
	Tags Tags
	last vfs.Tag
}

// Add appends a tag.
func (e *TagEncoder) Add(tag vfs.Tag) {
	e.Tags = binary.AppendVarint(e.Tags, int64(tag.Slot-e.last.Slot))
	e.Tags = binary.AppendVarint(e.Tags, int64(tag.Sequence-e.last.Sequence))
	e.last = tag
}

// all stops at anything malformed.
func (t Tags) all() iter.Seq[vfs.Tag] {
	return func(yield func(vfs.Tag) bool) {
		var tag vfs.Tag
		for {
			slot, n := binary.Varint(t)
			if n <= 0 {
				return
			}
			sequence, m := binary.Varint(t[n:])
			if m <= 0 {
				return
			}
			t = t[n+m:]
			tag.Slot += uint64(slot)
			tag.Sequence += uint64(sequence)
			if !yield(tag) {
				return
			}
		}
	}
}

// slot is the last write that was appended in one slot.
type slot struct {
	_        struct{} `cbor:",toarray"`
	Slot     uint64
	Sequence uint64
	Record   uint64 // the first of the write's batch
}

func (p *Producers) findSlot(id uint64) (i int, found bool) {
	return slices.BinarySearchFunc(p.Slots, id, func(s slot, id uint64) int { return cmp.Compare(s.Slot, id) })
}

// repeats reports whether any of the writes, or a later one in its slot, has been appended.
func (p *Producers) repeats(tags Tags) bool {
	for tag := range tags.all() {
		if i, found := p.findSlot(tag.Slot); found && tag.Sequence <= p.Slots[i].Sequence {
			return true
		}
	}
	return false
}

// Probe answers a request that has a tag and no records. Its value is 1 if that write has been appended.
func (p *Producers) Probe(h *Header) Result {
	if p.repeats(h.Tags) {
		return Result{Value: 1}
	}
	for tag := range h.Tags.all() {
		if _, found := p.findSlot(tag.Slot); !found && p.SlotsForgotten > h.Since {
			return Refusal(errcode.Unavailable.New("the log no longer remembers this handle, so the write may or may not be in it"))
		}
	}
	return Result{}
}

func (p *Producers) recordTags(tags Tags, record uint64) {
	for tag := range tags.all() {
		i, found := p.findSlot(tag.Slot)
		if !found {
			p.Slots = slices.Insert(p.Slots, i, slot{Slot: tag.Slot})
		}
		p.Slots[i].Sequence = tag.Sequence
		p.Slots[i].Record = record
	}
	if len(p.Slots) > maxSlots {
		p.forgetSlots()
	}
}

// forgetSlots drops the slots that have been idle longest. It drops many at once, so that the sorting is rare.
func (p *Producers) forgetSlots() {
	byAge := slices.SortedFunc(slices.Values(p.Slots), func(a, b slot) int { return cmp.Compare(a.Record, b.Record) })
	p.SlotsForgotten = byAge[len(byAge)-maxSlots*3/4].Record + 1
	p.Slots = slices.DeleteFunc(p.Slots, func(s slot) bool { return s.Record < p.SlotsForgotten })
}
