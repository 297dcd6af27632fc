package api

import (
	"context"

	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/api/pb"
)

func (s *service) Revoke(ctx context.Context, r *pb.RevokeRequest) (*emptypb.Empty, error) {
	return done(sessionOf(ctx).Revoke(ctx, pb.Unescape(r.Name), r.Now.AsTime()))
}

func (s *service) ListRevocations(ctx context.Context, _ *emptypb.Empty) (*pb.ListRevocationsResponse, error) {
	all, err := sessionOf(ctx).Revocations(ctx)
	return &pb.ListRevocationsResponse{Revocations: each(all, func(r engine.Revocation) *pb.ListRevocationsResponse_Revocation {
		return &pb.ListRevocationsResponse_Revocation{Name: r.Name, Until: timestamppb.New(r.Until)}
	})}, err
}
