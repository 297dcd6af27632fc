package catalog

import (
	"slices"

	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// Chain is the entries that lead to a file at one moment: the root's first, and the file's own last.
type Chain []*Entry

// Chain returns the way to a file, or for an unlinked log to where it was. It is nil if the file, or that directory, has gone.
func (c *Catalog) Chain(id tlog.ID) Chain {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return chainTo(c.entries, id)
}

func chainTo(entries map[tlog.ID]*Entry, id tlog.ID) (chain Chain) {
	for e := entries[id]; e != nil; e = entries[e.Parent] {
		chain = append(chain, e)
		if e.ID == meta.Root {
			slices.Reverse(chain)
			return chain
		}
	}
	return nil
}

// namedChain is chainTo, but is nil for an unlinked log too.
func namedChain(entries map[tlog.ID]*Entry, id tlog.ID) Chain {
	if !entries[id].named() {
		return nil
	}
	return chainTo(entries, id)
}

// Confine returns nil if a file is inside the caller's scope, going by this copy of the catalogue.
// An unlinked log counts as being where it was.
func (c *Catalog) Confine(caller meta.Caller, id tlog.ID) error {
	if !caller.Scope.Confines() {
		return nil
	}
	_, err := c.Chain(id).Within(caller.Scope)
	return err
}

// Within returns the chain from the top of a scope on, or an error if it leads elsewhere.
func (ch Chain) Within(scope *meta.Scope) (Chain, error) {
	switch {
	case len(ch) == 0:
		return nil, ErrDeleted
	case !scope.Confines():
		return ch, nil
	}
	if inside := ch.From(scope.Granted).From(scope.Dir); inside != nil {
		return inside, nil
	}
	return nil, scope.Outside("the file")
}

// Reach returns nil if the file is inside the caller's scope, and the caller may search the directories from there to it.
func (ch Chain) Reach(caller meta.Caller) error {
	inside, err := ch.Within(caller.Scope)
	if err != nil {
		return err
	}
	for _, dir := range inside[:len(inside)-1] {
		if err := dir.Attrs.Allow(caller, meta.Search); err != nil {
			return err
		}
	}
	return nil
}

// From returns the chain from a file on, or nil if that is not in it.
func (ch Chain) From(id tlog.ID) Chain {
	if i := slices.IndexFunc(ch, func(e *Entry) bool { return e.ID == id }); i >= 0 {
		return ch[i:]
	}
	return nil
}

// Below describes the entries that lead on from a directory. It is nil if there are none.
func (ch Chain) Below(dir tlog.ID) (path []meta.Entry) {
	from := ch.From(dir)
	for i := 1; i < len(from); i++ {
		path = append(path, from[i].Describe())
	}
	return path
}
