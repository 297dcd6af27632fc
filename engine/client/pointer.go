package client

import (
	"context"
	"errors"
	"strconv"

	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/engine/errcode"
)

const pointerPrefix = "user.tlog.pointer."

// Pointer returns the next record that a named consumer needs, or NoAttribute.
func (f File) Pointer(ctx context.Context, name string) (uint64, error) {
	value, err := f.GetXattr(ctx, pointerPrefix+name)
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(value, 10, 64)
}

// SetPointer creates or moves a named pointer. Retention keeps the record at the pointer and all later ones.
func (f File) SetPointer(ctx context.Context, name string, record uint64) error {
	return f.SetXattr(ctx, pointerPrefix+name, strconv.FormatUint(record, 10))
}

// SetPointerToStart is SetPointer for the first record from which the series is unbroken up to this log.
func (f File) SetPointerToStart(ctx context.Context, name string) error {
	return f.SetXattr(ctx, pointerPrefix+name, "start")
}

// MovePointer moves a named pointer only if it is at from, and otherwise fails with Conflict. It retries on
// other nodes.
func (f File) MovePointer(ctx context.Context, name string, from, to uint64) error {
	request := &pb.SetXattrRequest{
		Path: f.path, Id: f.id, Name: pb.Escape(pointerPrefix + name), Value: strconv.FormatUint(from, 10) + ":" + strconv.FormatUint(to, 10),
	}
	attempts := 0
	err := f.client.repeat(ctx, func(ctx context.Context, n *node) (err error) {
		attempts++
		_, err = n.rpc.SetXattr(ctx, request)
		return err
	})
	// A retry conflicts with an earlier attempt that succeeded without an answer.
	if attempts > 1 && errors.Is(err, errcode.Conflict) {
		if at, failure := f.Pointer(ctx, name); failure != nil || at == to {
			return failure
		}
	}
	return err
}

// ReleasePointer removes a named pointer.
func (f File) ReleasePointer(ctx context.Context, name string) error {
	return f.RemoveXattr(ctx, pointerPrefix+name)
}
