package api

import (
	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/engine/meta"
)

var changes = map[meta.EventKind]pb.Event_Change{
	meta.Created: pb.Event_CREATED, meta.Removed: pb.Event_REMOVED, meta.Renamed: pb.Event_RENAMED, meta.Missed: pb.Event_MISSED,
}

func (s *service) Watch(r *pb.WatchRequest, stream pb.Tlogfs_WatchServer) error {
	ctx := stream.Context()
	return with(ctx, r, func(dir *engine.File) error {
		watcher, err := dir.Watch(engine.WatchOptions{Recursive: r.Recursive})
		if err != nil {
			return err
		}
		defer watcher.Close()
		err = stream.Send(&pb.WatchResponse{Id: uint64(dir.ID)})
		for err == nil {
			var events []meta.Event
			if events, err = watcher.Next(ctx); err == nil {
				err = stream.Send(&pb.WatchResponse{Events: each(events, describeEvent)})
			}
		}
		return err
	})
}

func describeEvent(e meta.Event) *pb.Event {
	event := &pb.Event{Change: changes[e.Kind], Path: pb.Escape(e.Path), OldPath: pb.Escape(e.OldPath)}
	if e.Kind != meta.Missed {
		event.File = describeEntry(e.File)
	}
	return event
}
