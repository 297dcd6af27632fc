package series

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/internal/fetcher"
	"github.com/tlogfs/tlogfs/tlog"
)

// opening is a log that is opened in the background, because an idle group must first be loaded and elect a leader.
type opening struct {
	id     tlog.ID
	cancel context.CancelFunc
	done   chan *fetcher.Cursor // gets nil on a failure
}

// openAhead starts to open the log after the current one. A cursor does so only once it has read from one log into the next.
func (c *Cursor) openAhead() {
	c.dropAhead()
	next := c.service.Catalog.PartWith(c.named.Series(), tlog.AtRecord(c.current.State().Next.Record))
	if next == nil || next.ID >= c.last.Log() {
		return
	}
	ctx, cancel := context.WithCancel(c.service.Life)
	o := &opening{id: next.ID, cancel: cancel, done: make(chan *fetcher.Cursor, 1)}
	c.ahead = o
	go func(v visitor, like *fetcher.Cursor) {
		log, err := v.open(ctx, like, o.id)
		if err == nil {
			log.ReadFirstAhead()
		}
		o.done <- log
	}(c.visitor, c.last)
}

func (c *Cursor) dropAhead() {
	o := c.ahead
	if o == nil {
		return
	}
	c.ahead = nil
	o.cancel()
	if log := <-o.done; log != nil {
		log.Close()
	}
}

// take opens a log, unless that has been done ahead.
func (c *Cursor) take(ctx context.Context, id tlog.ID) (*fetcher.Cursor, error) {
	if o := c.ahead; o != nil && o.id == id {
		select {
		case log := <-o.done:
			c.ahead = nil
			o.cancel()
			if log != nil {
				return log, nil
			}
		case <-ctx.Done():
		}
	}
	c.dropAhead()
	return c.visitor.open(ctx, c.last, id)
}
