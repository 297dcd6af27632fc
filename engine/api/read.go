package api

import (
	"unicode/utf8"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/tlog"
)

// These keep a response within the 4 MiB that gRPC clients accept by default.
const (
	maxResponseBytes      = 2 << 20
	maxEntriesPerResponse = 4096
)

// PackRuns returns runs as the API carries them, sharing their memory.
func PackRuns(runs []tlog.Run) []*pb.Run { return each(runs, packRun) }

func packRun(r tlog.Run) *pb.Run {
	return &pb.Run{
		First: r.Start.Record, Offset: r.Start.Offset, TimeUnixNano: r.Time, Node: pb.Escape(r.Node), Uid: r.UID,
		Count: r.Count, Sizes: r.Sizes, Data: r.Data,
	}
}

// UnpackRun returns a run as the engine takes it, sharing its memory. The result has not been checked.
func UnpackRun(r *pb.Run) tlog.Run {
	return tlog.Run{
		Start: tlog.Position{Record: r.First, Offset: r.Offset}, Time: r.TimeUnixNano, Node: pb.Unescape(r.Node), UID: r.Uid,
		Count: r.Count, Sizes: r.Sizes, Data: r.Data,
	}
}

func (s *service) view(r *pb.ReadRequest) (v engine.View, err error) {
	v = engine.View{End: r.GetEnd(), Before: r.Before, Series: r.Series, Follow: r.Follow, Local: r.Local}
	switch start := r.Start.(type) {
	case *pb.ReadRequest_Record:
		v.From = new(tlog.AtRecord(start.Record))
	case *pb.ReadRequest_Offset:
		v.From = new(tlog.AtOffset(start.Offset))
	case *pb.ReadRequest_Since:
		err = v.Set("since", start.Since, s.engine.Now())
	case *pb.ReadRequest_Pointer:
		err = v.Set("pointer", pb.Unescape(start.Pointer), s.engine.Now())
	}
	if err == nil && r.Until != "" {
		err = v.Set("until", r.Until, s.engine.Now())
	}
	return v, err
}

func (s *service) Read(r *pb.ReadRequest, stream pb.Tlogfs_ReadServer) error {
	ctx := stream.Context()
	view, err := s.view(r)
	if err != nil {
		return err
	}
	log, err := find(ctx, r, engine.FindOptions{Local: r.Local})
	if err != nil {
		return err
	}
	reader, err := log.OpenReader(ctx, view)
	if err != nil {
		return err
	}
	defer reader.Close()
	err = stream.Send(&pb.ReadResponse{Id: uint64(log.ID), Series: seriesID(log.Entry), Next: reader.Position().Record})
	for err == nil {
		var runs []tlog.Run
		if runs, err = reader.NextRuns(ctx); err == nil {
			err = sendRuns(stream, runs, r.Packed)
		}
	}
	return ignoreEOF(err)
}

// sendRuns cuts what the engine has at hand, which may be several whole batches, into responses of bounded size.
func sendRuns(stream pb.Tlogfs_ReadServer, runs []tlog.Run, packed bool) (err error) {
	for len(runs) > 0 && err == nil {
		var some []tlog.Run
		some, runs = takeResponse(runs)
		if packed {
			err = stream.Send(&pb.ReadResponse{Next: some[len(some)-1].End().Record, Runs: PackRuns(some)})
		} else {
			err = sendRecords(stream, some)
		}
	}
	return err
}

func takeResponse(runs []tlog.Run) (some, rest []tlog.Run) {
	n, size := 0, 0
	for ; n < min(len(runs), maxEntriesPerResponse) && size+runs[n].EncodedBytes() <= maxResponseBytes; n++ {
		size += runs[n].EncodedBytes()
	}
	if n > 0 || runs[0].Count == 1 {
		return runs[:max(n, 1)], runs[max(n, 1):]
	}
	head, tail := runs[0].Cut(runs[0].Count / 2)
	return takeResponse(append([]tlog.Run{head, tail}, runs[1:]...))
}

func sendRecords(stream pb.Tlogfs_ReadServer, runs []tlog.Run) error {
	response, end := &pb.ReadResponse{}, runs[len(runs)-1].End().Record
	for i := range runs {
		for r := range runs[i].Records() {
			record := &pb.Record{Record: new(r.Record), Offset: r.Offset, Time: timestamp(r.Time), Node: pb.Escape(r.Node), Uid: r.UID}
			if utf8.Valid(r.Data) {
				record.Content = &pb.Record_Text{Text: string(r.Data)}
			} else {
				record.Content = &pb.Record_Data{Data: r.Data}
			}
			response.Records = append(response.Records, record)
			response.Next = r.Record + 1
			if len(response.Records) == maxEntriesPerResponse || response.Next == end {
				if err := stream.Send(response); err != nil {
					return err
				}
				response = &pb.ReadResponse{}
			}
		}
	}
	return nil
}
