package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/tlogfs/tlogfs/engine/archive/store"
	"github.com/tlogfs/tlogfs/tlog"
)

// object is one stored object of an archive. Its methods distinguish damage from a failure of the store, and
// report damage with the range of records that it makes unreadable.
type object struct {
	in   Location
	name string
}

func (l Location) part(number int) object { return object{l, partName(number)} }
func (l Location) index() object          { return object{l, indexName} }

func (o object) damaged(records span, cause error) error {
	what := "the object"
	if records.start.Record < records.end.Record {
		what = fmt.Sprintf("records %d to %d", records.start.Record, records.end.Record-1)
	}
	return fmt.Errorf("%w at %v: %s cannot be read: %s: %w", ErrDamaged, o.in, what, o.name, cause)
}

func (o object) failed(err error) error { return fmt.Errorf("read %s of %v: %w", o.name, o.in, err) }

func (o object) put(ctx context.Context, data []byte) error {
	if err := o.in.root.store.Put(ctx, o.in.key(o.name), data); err != nil {
		return fmt.Errorf("write %s to %v: %w", o.name, o.in, err)
	}
	return nil
}

// readUpTo returns the beginning of an object, and the store's own error.
func (o object) readUpTo(ctx context.Context, maxBytes int64) ([]byte, error) {
	body, _, err := o.in.root.store.Get(ctx, o.in.key(o.name), 0, maxBytes)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

func (o object) remove(ctx context.Context) error {
	if err := o.in.root.store.Remove(ctx, o.in.key(o.name)); err != nil {
		return fmt.Errorf("remove %s from %v: %w", o.name, o.in, err)
	}
	return nil
}

// download is an open read of a range of an object.
type download struct {
	object
	io.ReadCloser
	size int64 // of the whole object
}

func (o object) open(ctx context.Context, records span, at, length int64) (download, error) {
	body, size, err := o.in.root.store.Get(ctx, o.in.key(o.name), at, length)
	if errors.Is(err, store.ErrNoObject) {
		return download{}, o.damaged(records, err)
	} else if err != nil {
		return download{}, o.failed(err)
	}
	return download{o, body, size}, nil
}

// next fills buffer with the bytes of s, which come next in the download.
func (d download) next(s span, buffer []byte) error {
	if s.at+int64(len(buffer)) > d.size {
		return d.damaged(s, fmt.Errorf("cut short at %d bytes", d.size))
	}
	if _, err := io.ReadFull(d, buffer); err != nil {
		return d.failed(err)
	}
	return nil
}

// read returns length bytes from the beginning of s, and the object's size.
func (o object) read(ctx context.Context, s span, length int) ([]byte, int64, error) {
	d, err := o.open(ctx, s, s.at, int64(length))
	if err != nil {
		return nil, 0, err
	}
	defer d.Close()
	buffer := make([]byte, length)
	return buffer, d.size, d.next(s, buffer)
}

func (o object) readPage(ctx context.Context, page span) ([]span, error) {
	encoded, _, err := o.read(ctx, page, int(page.bytes))
	if err != nil {
		return nil, err
	}
	parts, err := decodePage(encoded, page)
	if err != nil {
		return nil, o.damaged(page, err)
	}
	return parts, nil
}

// readHead returns the head and the size of a part that should hold records.
func (o object) readHead(ctx context.Context, records span) (head, int64, error) {
	d, err := o.open(ctx, records, 0, int64(headBytes))
	if err != nil {
		return head{}, 0, err
	}
	defer d.Close()
	h, err := d.nextHead(records)
	return h, d.size, err
}

// nextHead decodes the head that a download of a part begins with.
func (d download) nextHead(records span) (head, error) {
	encoded := make([]byte, headBytes)
	if err := d.next(span{start: records.start, end: records.end}, encoded); err != nil {
		return head{}, err
	}
	h, err := decodeHead(encoded)
	if err != nil {
		return head{}, d.damaged(records, err)
	}
	return h, nil
}

// checkListed refuses a head that is valid but is not the one that the index lists.
func (o object) checkListed(h head, listed span) error {
	if h.span != listed {
		return o.damaged(listed, errors.New("it is not the part that the index lists"))
	}
	return nil
}

// readWholeHead is like readHead, but also checks the part's size. Bytes after the last chunk lose no record,
// but would make the zstd command fail.
func (o object) readWholeHead(ctx context.Context, records span) (head, error) {
	h, size, err := o.readHead(ctx, records)
	if err == nil && size != h.objectBytes() {
		return head{}, o.damaged(h.span, fmt.Errorf("it has %d bytes and should have %d", size, h.objectBytes()))
	}
	return h, err
}

// chunk is decoded records.
type chunk struct {
	runs        []tlog.Run
	table, data []byte // which the runs point into
	memoryBytes int64
}

var storedChunks = sync.Pool{New: func() any { return new([maxChunkBytes]byte) }}

// readChunks fetches consecutive chunks of a part with one request, and calls
// deliver once for each, in order. A damaged chunk does not affect the next.
func (o object) readChunks(ctx context.Context, decoder decoder, chunks []span, deliver func(i int, c chunk, err error)) {
	if len(chunks) == 0 {
		return
	}
	first, last := chunks[0], chunks[len(chunks)-1]
	d, err := o.open(ctx, span{start: first.start, end: last.end}, first.at, last.at+int64(last.bytes)-first.at)
	if err != nil {
		for i := range chunks {
			deliver(i, chunk{}, err)
		}
		return
	}
	defer d.Close()
	d.nextChunks(decoder, chunks, deliver)
}

// nextChunks is readChunks for chunks that come next in a download.
func (d download) nextChunks(decoder decoder, chunks []span, deliver func(i int, c chunk, err error)) {
	buffer, _ := storedChunks.Get().(*[maxChunkBytes]byte)
	var err error
	for i, s := range chunks {
		if err == nil {
			err = d.next(s, buffer[:s.bytes])
		}
		if err != nil {
			deliver(i, chunk{}, err)
		} else if c, err := decodeChunk(decoder, buffer[:s.bytes], s); err != nil {
			deliver(i, chunk{}, d.damaged(s, err))
		} else {
			deliver(i, c, nil)
		}
	}
	if err == nil { // after an error, an abandoned read may still write to the buffer
		storedChunks.Put(buffer)
	}
}
