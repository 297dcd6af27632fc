package faults

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// history is all that was written to one log and all that was read from it, on any mount.
type history struct {
	mu    sync.Mutex
	clock int
	// writes is indexed by the number at the start of each record.
	writes []attempt
	// latest is the index of the write that was acknowledged last, or -1.
	latest int
	// seen is the longest prefix of the log that any reader has read.
	seen []byte
	// exclusive says that each handle wrote under an exclusive lock, so that no other's record may lie among its own.
	exclusive bool
}

type attempt struct {
	handle int
	// began and acknowledged are times on the history's clock; the second is 0 if the write failed.
	began, acknowledged int
	// refused marks a write whose error guarantees that it was not appended.
	refused bool
}

func newHistory() *history { return &history{latest: -1} }

// record returns the record with an index. Sizes vary, and a few exceed a page.
func record(index int) []byte {
	size := index * 37 % 199
	if index%97 == 0 {
		size += 5000
	}
	return fmt.Appendf(nil, "%d %s\n", index, strings.Repeat(string(rune('a'+index%26)), size))
}

// write writes the next record and records the outcome.
func (h *history) write(handle int, write func([]byte) (int, error)) error {
	h.mu.Lock()
	h.clock++
	index := len(h.writes)
	h.writes = append(h.writes, attempt{handle: handle, began: h.clock})
	h.mu.Unlock()

	_, err := write(record(index))

	h.mu.Lock()
	defer h.mu.Unlock()
	h.clock++
	if err == nil {
		h.writes[index].acknowledged, h.latest = h.clock, index
	}
	h.writes[index].refused = errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.ENOLCK)
	return err
}

// read checks what a read to the end of the log, from an offset, returns. The results are the offset
// that was reached, the read's own error, and an error that says how the data contradicts the history.
func (h *history) read(offset int, read func() ([]byte, error)) (end int, failure, wrong error) {
	h.mu.Lock()
	latest := h.latest
	known := len(h.seen)
	h.mu.Unlock()

	data, failure := read()

	h.mu.Lock()
	defer h.mu.Unlock()
	shared := min(len(data), len(h.seen)-offset)
	if !bytes.Equal(data[:shared], h.seen[offset:offset+shared]) {
		return offset, failure, fmt.Errorf("two histories: the %d bytes at %d are not those read before", shared, offset)
	}
	h.seen = append(h.seen, data[shared:]...)
	end = offset + len(data)
	if failure != nil {
		return end, failure, nil
	}
	if end < known {
		return end, nil, fmt.Errorf("stale read: it ended at %d, after another had reached %d", end, known)
	}
	if latest >= 0 && bytes.LastIndex(h.seen[:end], record(latest)) < 0 {
		return end, nil, fmt.Errorf("stale read: it ended at %d without record %d, which had been acknowledged", end, latest)
	}
	return end, nil, nil
}

func (h *history) seenSoFar() (bytesSeen, records int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.seen), bytes.Count(h.seen, []byte("\n"))
}

// check compares the writes with the log, once it has been read to its end. It counts the acknowledged ones.
func (h *history) check() (acknowledged int, err error) {
	found := map[int]bool{}
	lastOfHandle := map[int]int{}
	latestBegun, lastHandle := 0, 0
	for line := range bytes.Lines(h.seen) {
		word, _, _ := bytes.Cut(line, []byte(" "))
		index, err := strconv.Atoi(string(word))
		if err != nil || index < 0 || index >= len(h.writes) || !bytes.Equal(line, record(index)) || h.writes[index].refused {
			return 0, fmt.Errorf("phantom record %.40q", line)
		}
		w := h.writes[index]
		_, wroteBefore := lastOfHandle[w.handle]
		switch {
		case h.exclusive && wroteBefore && w.handle != lastHandle:
			return 0, fmt.Errorf("unfenced record %d, which follows one of the lock's next holder", index)
		case found[index]:
			return 0, fmt.Errorf("duplicated record %d", index)
		case index < lastOfHandle[w.handle], w.acknowledged != 0 && w.acknowledged < latestBegun:
			return 0, fmt.Errorf("reordered record %d", index)
		}
		found[index] = true
		lastOfHandle[w.handle], lastHandle = index, w.handle
		latestBegun = max(latestBegun, w.began)
	}
	for index, w := range h.writes {
		if w.acknowledged == 0 {
			continue
		}
		acknowledged++
		if !found[index] {
			return 0, fmt.Errorf("lost record %d", index)
		}
	}
	return acknowledged, nil
}

func TestHistoryFindsEachKindOfWrong(t *testing.T) {
	// Writes 0 and 1 succeed on different handles, 2 times out on the handle of 1, 3 follows it, and 4 is refused.
	outcomes := []error{nil, nil, syscall.EIO, nil, syscall.ENOSPC}
	for _, c := range []struct {
		want  string
		reads [][]int
	}{
		{"", [][]int{{0, 1, 3}}},
		{"", [][]int{{0, 1, 2, 3}}},
		{"lost", [][]int{{0, 3}}},
		{"duplicated", [][]int{{0, 1, 1, 3}}},
		{"reordered", [][]int{{1, 0, 3}}},
		{"reordered", [][]int{{0, 1, 3, 2}}},
		{"phantom", [][]int{{0, 1, 3, 4}}},
		{"phantom", [][]int{{0, 1, 3, 9}}},
		{"stale", [][]int{{0, 1}}},
		{"two histories", [][]int{{0, 1, 3}, {0, 1, 2, 3}}},
	} {
		h := newHistory()
		for i, outcome := range outcomes {
			_ = h.write(min(i, 1), func([]byte) (int, error) { return 0, outcome })
		}
		var err error
		for _, indexes := range c.reads {
			_, _, err = h.read(0, func() (data []byte, _ error) {
				for _, index := range indexes {
					data = append(data, record(index)...)
				}
				return data, nil
			})
		}
		if err == nil {
			_, err = h.check()
		}
		if (err == nil) != (c.want == "") || err != nil && !strings.HasPrefix(err.Error(), c.want) {
			t.Errorf("reads %v: got %v, want %q", c.reads, err, c.want)
		}
	}
}

func TestHistoryFindsAHolderThatWritesAfterTheNext(t *testing.T) {
	h := newHistory()
	h.exclusive = true
	for _, handle := range []int{1, 2, 1} {
		_ = h.write(handle, func(record []byte) (int, error) {
			h.seen = append(h.seen, record...)
			return len(record), nil
		})
	}
	_, err := h.check()
	cluster.WantText(t, err, "unfenced record 2")
}
