// Package api serves an engine over gRPC, on a Unix socket or on mutual TLS.
// Its calls are thin: every rule is the engine's. Package pb has the protocol,
// and package client a Go client.
package api

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/engine/descriptors"
)

// A client that has been silent this long is pinged, and dropped if it stays silent as long again.
const silence = 10 * time.Second

// The client cannot import these limits, so a difference is made to fail the build.
var _ = [...]struct{}{
	[1]struct{}{}[pb.MaxBatchBytes-engine.MaxBatchBytes],
	[1]struct{}{}[pb.BatchWindow-engine.BatchWindow],
}

// Server is the API of one node.
type Server struct{ grpc *grpc.Server }

type service struct {
	pb.UnimplementedTlogfsServer
	engine *engine.Engine
	calls  *callLimit
	locks  sync.Map // lockKey to *engine.Lock
}

// NewServer returns a server that listens nowhere yet.
func NewServer(e *engine.Engine) *Server {
	s := &service{engine: e, calls: newCallLimit()}
	server := grpc.NewServer(
		grpc.Creds(authenticator{e}),
		grpc.UnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (response any, err error) {
			err = s.admit(ctx, info.FullMethod, func(ctx context.Context) (err error) {
				response, err = handle(ctx, request)
				return err
			})
			return response, err
		}),
		grpc.StreamInterceptor(func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			return s.admit(stream.Context(), info.FullMethod, func(ctx context.Context) error { return handle(server, admittedStream{stream, ctx}) })
		}),
		grpc.ForceServerCodecV2(pb.Codec{}),
		grpc.MaxRecvMsgSize(pb.MaxMessageBytes),
		grpc.MaxHeaderListSize(16<<10),
		grpc.MaxConcurrentStreams(2*maxCalls), // Past the limit on calls a client is refused, and not left waiting.
		grpc.StaticStreamWindowSize(pb.StreamWindowBytes),
		grpc.StaticConnWindowSize(pb.ConnWindowBytes),
		grpc.WriteBufferSize(pb.BufferBytes),
		grpc.ConnectionTimeout(silence),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: silence, Timeout: silence}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
		grpc.WaitForHandlers(true),
	)
	pb.RegisterTlogfsServer(server, s)
	reflection.Register(server)
	return &Server{server}
}

// Serve answers the connections of a listener from socket.Listen or network.TLS.API until Close, and closes it.
func (s *Server) Serve(listener net.Listener) error {
	shares := descriptors.OfProcess()
	connections := shares.API
	if listener.Addr().Network() == "unix" {
		connections = shares.Socket
	}
	if err := s.grpc.Serve(limit(listener, connections)); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// Close drops every connection and waits for the calls to end. Clients retry what was in flight on another node.
func (s *Server) Close() { s.grpc.Stop() }

// admit runs a call if there is room for it and its caller is known. The call's context has the caller's session.
func (s *service) admit(ctx context.Context, method string, call func(context.Context) error) error {
	caller := identityOf(ctx)
	caller.connection().beginCall()
	defer caller.connection().endCall()
	return pb.ToStatus(s.calls.run(ctx, func(ctx context.Context) error {
		session, err := caller.session(ctx, method)
		if err != nil {
			return err
		}
		return call(context.WithValue(ctx, sessionKey{}, session))
	}))
}

type admittedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s admittedStream) Context() context.Context { return s.ctx }

func done(err error) (*emptypb.Empty, error) { return &emptypb.Empty{}, err }
