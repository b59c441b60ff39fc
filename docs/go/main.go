// Raises the karma of a user in the sample graph, and goes on when one of its followers is lost.
//
//	go run . FOLLOWER...
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	taov1 "example/tao/v1"
)

// Spreads calls over the followers that are up, and repeats a call that was cut off or refused.
const serviceConfig = `{
  "loadBalancingConfig": [{"round_robin": {}}],
  "methodConfig": [{
    "name": [{"service": "tao.v1.TaoService"}],
    "waitForReady": true,
    "timeout": "30s",
    "retryPolicy": {
      "maxAttempts": 5,
      "initialBackoff": "0.05s",
      "maxBackoff": "1s",
      "backoffMultiplier": 2,
      "retryableStatusCodes": ["UNAVAILABLE", "RESOURCE_EXHAUSTED"]
    }
  }]
}`

const votes = 500

func connect(followers []string) (*grpc.ClientConn, error) {
	var state resolver.State
	for _, follower := range followers {
		state.Addresses = append(state.Addresses, resolver.Address{Addr: follower})
	}
	list := manual.NewBuilderWithScheme("followers")
	list.InitialState(state)
	return grpc.Dial("followers:///tao", grpc.WithResolvers(list), grpc.WithInsecure(),
		grpc.WithDefaultServiceConfig(serviceConfig))
}

// A retry sends the same request id, so the write is applied only once.
func newRequestID() string {
	var id [16]byte
	if _, err := rand.Read(id[:]); err != nil {
		log.Fatal(err)
	}
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

// Adds one to a user's karma, and reads the user again.
func vote(ctx context.Context, graph taov1.TaoServiceClient, user uint64) (int64, error) {
	written, err := graph.ObjUpdate(ctx, &taov1.ObjUpdateRequest{
		Id: &user, Increment: map[string]int64{"karma": 1}, RequestId: newRequestID(),
	})
	if err != nil {
		return 0, err
	}
	// With the write's token, any follower shows the write.
	options := &taov1.ReadOptions{AtLeast: []string{written.Token}}
	read, err := graph.ObjGet(ctx, &taov1.ObjGetRequest{Id: &user, Options: options})
	return read.GetObject().GetFields()["karma"].GetIntValue(), err
}

func main() {
	if len(os.Args) < 2 {
		log.Fatal("give the address of each follower")
	}
	connection, err := connect(os.Args[1:])
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()
	graph := taov1.NewTaoServiceClient(connection)
	for i := 0; i < votes; i++ {
		karma, err := vote(context.Background(), graph, 1)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(karma)
		time.Sleep(time.Millisecond)
	}
}
