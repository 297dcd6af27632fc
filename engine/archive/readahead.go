package archive

import (
	"context"
	"sync"

	"github.com/tlogfs/tlogfs/tlog"
)

// A streak is the number of consecutive times that a reader has moved from one chunk to the next. Read-ahead
// starts at a streak of two, because a single lookup that crosses a chunk boundary has a streak of one.
const (
	streakToReadAhead = 2 // from this streak on, the rest of the part is read ahead
	streakPerPart     = 4 // each further streak of this length reads one more part ahead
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

// enter records a read in a chunk. It returns the reader's streak if the reader has just moved on from the
// previous chunk, and otherwise 0.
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
		s.recent[s.oldest] = stream{end: chunk.end.Record}
		s.oldest = (s.oldest + 1) % len(s.recent)
		return 0
	}
	*previous = stream{chunk.end.Record, previous.streak + 1}
	return previous.streak
}

// readAhead starts to fetch the chunks from next on, with one request for each part, as far as the cache has
// room. It ignores errors, which the read that needs the chunk will report.
func (r *Reader) readAhead(ctx context.Context, next tlog.Position, streak int) {
	for ahead := 0; ahead <= min(streak/streakPerPart, maxPartsAhead) && next != r.manifest.End; ahead++ {
		seek := tlog.AtRecord(next.Record)
		part, listed, err := r.findPart(ctx, seek)
		if err != nil {
			return
		}
		next = listed.end
		if seek.Value == listed.start.Record {
			// The part's chunks are unknown until its head arrives, so the head claims the space for all of
			// them.
			known, claimed := r.cache.claimAhead([]claim{{r.key(part, listed), partWeight}}, true)
			if len(claimed) > 0 {
				go r.fetchPart(ctx, part, listed, claimed[0])
				continue
			}
			if known == 0 && ahead > 0 {
				return
			}
		}
		chunks, err := r.findChunks(ctx, part, listed, seek)
		if err != nil {
			return
		}
		// A later part is claimed whole or not at all. It can wait for room, and then needs only one request.
		if first, items := r.cache.claimAhead(r.claims(part, chunks), ahead > 0); len(items) > 0 {
			go part.readChunks(ctx, readingDecoder, chunks[first:][:len(items)], r.completing(items))
		}
	}
}

// fetchPart reads a whole part into the cache with one request. A separate request for the head would add a
// round trip, and costs MinIO as much work as a request for a chunk.
func (r *Reader) fetchPart(ctx context.Context, part object, listed span, headItem *item) {
	var h head
	d, err := part.open(ctx, listed, 0, int64(headBytes)+chunksPerPart*maxChunkBytes)
	if err == nil {
		defer d.Close()
		h, err = d.nextHead(listed)
	}
	if err == nil {
		err = part.checkListed(h, listed)
	}
	if err != nil {
		r.cache.complete(headItem, nil, 0, err)
		return
	}
	items := r.cache.replaceClaim(headItem, r.claims(part, h.chunks))
	chunks, memoryBytes, _ := weigh(h.chunks, nil)
	r.cache.complete(headItem, chunks, memoryBytes, nil)
	d.nextChunks(readingDecoder, chunks, r.completing(items))
}

// claims returns a claim for each chunk, with an estimate of its decoded size.
func (r *Reader) claims(part object, chunks []span) []claim {
	claims := make([]claim, len(chunks))
	for i, s := range chunks {
		claims[i] = claim{r.key(part, s), int64(min(max(s.end.Offset-s.start.Offset, chunkWeight), maxChunkWeight))}
	}
	return claims
}

func (r *Reader) completing(items []*item) func(int, chunk, error) {
	return func(i int, c chunk, err error) {
		if items[i] != nil {
			r.cache.complete(items[i], c.runs, c.memoryBytes, err)
		}
	}
}
