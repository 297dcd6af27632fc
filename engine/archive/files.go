package archive

import (
	"context"
	"errors"
	"fmt"

	"github.com/tlogfs/tlogfs/engine/archive/store"
)

// Put creates an object in a location, for what is kept beside archives. If the name is taken, the error is store.ErrExists.
func (l Location) Put(ctx context.Context, name string, data []byte) error {
	return object{l, escapeName(name)}.put(ctx, data)
}

// Get returns up to maxBytes of what Put has stored.
func (l Location) Get(ctx context.Context, name string, maxBytes int64) ([]byte, error) {
	o := object{l, escapeName(name)}
	data, err := o.readUpTo(ctx, maxBytes)
	if errors.Is(err, store.ErrNoObject) {
		return nil, fmt.Errorf("%w: there is no %s at %v", ErrNotFound, name, l)
	} else if err != nil {
		return nil, o.failed(err)
	}
	return data, nil
}
