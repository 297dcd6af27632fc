package request

import (
	"slices"

	"github.com/tlogfs/tlogfs/engine/errcode"
)

const (
	// Window is how many requests a producer may have in flight.
	Window = 8
	// maxClients bounds the client producers that one log remembers.
	maxClients = 256
)

// Producers remembers the latest results of each producer, so that a request that comes again gets the same answer.
type Producers struct {
	Known []producer `cbor:"1,keyasint,omitempty"` // least recently active first
	// Forgotten is past every record of the producers that were dropped to make room.
	Forgotten uint64 `cbor:"2,keyasint,omitempty"`

	// Slots are in the order of their ids. SlotsForgotten is past the last record of those that were dropped to make room.
	Slots          []slot `cbor:"3,keyasint,omitempty"`
	SlotsForgotten uint64 `cbor:"4,keyasint,omitempty"`
}

type producer struct {
	_       struct{} `cbor:",toarray"`
	ID      uint64
	Epoch   uint64
	Results []Result // the latest last; never empty
}

// Clone returns a copy that shares nothing.
func (p Producers) Clone() Producers {
	p.Slots = slices.Clone(p.Slots)
	p.Known = slices.Clone(p.Known)
	for i := range p.Known {
		p.Known[i].Results = slices.Clone(p.Known[i].Results)
	}
	return p
}

func (p *Producers) find(id uint64) int {
	i := len(p.Known) - 1
	for i >= 0 && p.Known[i].ID != id {
		i--
	}
	return i
}

// Answer returns the answer to a request that must not run: a repeat, or one that is late or early.
func (p *Producers) Answer(h *Header) (Result, bool) {
	var results []Result
	if i := p.find(h.Producer); i >= 0 && h.Epoch < p.Known[i].Epoch {
		return Refusal(errcode.Unavailable.New("the request is from before its sender's restart")), true
	} else if i >= 0 && h.Epoch == p.Known[i].Epoch {
		results = p.Known[i].Results
	} else if h.Producer&ClientBit != 0 && p.Forgotten > h.Since && (h.Retry || h.After > 0) {
		return Refusal(errcode.Unavailable.New("the log no longer remembers this producer, so the batch may or may not be in it")), true
	}
	follows := h.After == 0
	for _, result := range results {
		if result.Sequence == h.Sequence {
			return result, true
		}
		follows = follows || result.Sequence == h.After && result.Err == nil
	}
	switch {
	case len(results) > 0 && h.Sequence < results[len(results)-1].Sequence:
		return Refusal(errcode.Unavailable.New("request %d came again after its result was forgotten", h.Sequence)), true
	case !follows:
		return Refusal(errcode.OutOfOrder.New("batch %d must follow batch %d, which is not in the log", h.Sequence, h.After)), true
	case p.repeats(h.Tags):
		return Refusal(errcode.Already.New("a write of the batch is in the log already")), true
	}
	return Result{}, false
}

// Record remembers a request's result.
func (p *Producers) Record(h *Header, result Result) {
	entry := producer{ID: h.Producer, Epoch: h.Epoch}
	if i := p.find(h.Producer); i >= 0 {
		entry.Results = p.Known[i].Results
		if h.Producer&ClientBit == 0 || h.Epoch != p.Known[i].Epoch {
			entry.Results = entry.Results[:0] // A node has one request in flight for each of its ids.
		}
		p.Known = slices.Delete(p.Known, i, i+1)
	} else if h.Producer&ClientBit != 0 {
		p.makeRoom()
	}
	result.Sequence = h.Sequence
	entry.Results = append(slices.Delete(entry.Results, 0, max(0, len(entry.Results)+1-Window)), result)
	p.Known = append(p.Known, entry)
	if result.Err == nil {
		p.recordTags(h.Tags, result.Value)
	}
}

func (p *Producers) makeRoom() {
	oldest, clients := -1, 0
	for i, known := range slices.Backward(p.Known) {
		if known.ID&ClientBit != 0 {
			oldest = i
			clients++
		}
	}
	if clients < maxClients {
		return
	}
	for _, result := range p.Known[oldest].Results {
		p.Forgotten = max(p.Forgotten, result.Value+1)
	}
	p.Known = slices.Delete(p.Known, oldest, oldest+1)
}
