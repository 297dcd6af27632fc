package archive

import (
	"context"
	"sync"

	"github.com/tlogfs/tlogfs/tlog"
)

// A streak counts the steps from one chunk to the next. A lookup that happens
// to cross a boundary makes one, so it fetches only what it needs.
const (
	streakToReadAhead = 2 // the rest of the part
	streakPerPart     = 4 // each buys one more part
	maxPartsAhead     = 2
)

// streams recognises sequential readers among a Reader's interleaved callers.
type streams struct {
	mu     sync.Mutex
	recent [16]stream
	oldest int
}

type stream struct {
	end    uint64 // of the chunk that it is in, as a record number
	streak int
}

// enter notes a read in a chunk. It returns the streak if that was a step from
// the chunk before, and otherwise 0.
func (s *streams) enter(chunk span) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	var previous *stream
	for i := range s.recent {
		switch candidate := &s.recent[i]; {
		case candidate.end == chunk.end.Record:
			return 0
		case candidate.end == chunk.start.Record && candidate.end != 0:
			previous = candidate
		}
	}
	if previous == nil {
		s.recent[s.oldest], s.oldest = stream{end: chunk.end.Record}, (s.oldest+1)%len(s.recent)
		return 0
	}
	*previous = stream{chunk.end.Record, previous.streak + 1}
	return previous.streak
}

// readAhead starts to fetch the chunks from next on, with a request for each
// part, as far as the cache has room. Failures are left for a read to meet.
func (r *Reader) readAhead(ctx context.Context, next tlog.Position, streak int) {
	for ahead := 0; ahead <= min(streak/streakPerPart, maxPartsAhead) && next != r.manifest.End; ahead++ {
		part, chunks, err := r.locate(ctx, tlog.AtRecord(next.Record))
		if err != nil {
			return
		}
		next = chunks[len(chunks)-1].end
		keys, bytes := make([]cacheKey, len(chunks)), make([]int64, len(chunks))
		for i, s := range chunks {
			keys[i], bytes[i] = r.key(part, s), int64(min(max(s.end.Offset-s.start.Offset, chunkWeight), maxChunkWeight))
		}
		// Later parts can wait for room, and then need only one request.
		first, items := r.cache.claimAhead(keys, bytes, ahead > 0)
		go part.readChunks(ctx, readingDecoder, chunks[first:][:len(items)], func(i int, c chunk, err error) {
			r.cache.complete(items[i], c.runs, c.memoryBytes, err)
		})
	}
}
