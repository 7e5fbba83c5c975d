// The stock service: the deepest one, which checks tokens and fails when an incident tells it to.
package main

import (
	"fmt"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
)

const items = 1000

var queue = make(chan chan struct{}, 100_000)

func route(request *http.Request) (int, string) {
	path := request.URL.Path
	item, _ := strconv.Atoi(strings.TrimPrefix(path, "/items/"))
	switch {
	case path == "/healthz":
		return http.StatusOK, "ok"
	case !strings.HasPrefix(request.Header.Get("Authorization"), "Bearer valid-"):
		return http.StatusUnauthorized, "the token has expired"
	case path == "/summary":
		return http.StatusOK, fmt.Sprint(items, " items")
	case path == "/reservations":
		return http.StatusCreated, "reserved"
	case item >= 1 && item <= items:
		return http.StatusOK, fmt.Sprint(item%17, " in stock")
	}
	return http.StatusNotFound, "no such item"
}

func serve(writer http.ResponseWriter, request *http.Request) {
	now := float64(time.Now().UnixMilli()) / 1000
	fmt.Printf("%.3f in %s %s\n", now, request.Header.Get("X-Staging-Call"), request.URL.Path)
	mode, err := os.ReadFile(os.Getenv("CONTROL"))
	if err != nil {
		log.Fatal(err)
	}
	status, text := http.StatusServiceUnavailable, "try again later"
	switch strings.Fields(string(mode))[0] {
	case "queue":
		turn := make(chan struct{})
		queue <- turn
		select {
		case <-request.Context().Done():
		case <-turn:
			status, text = route(request)
		}
	case "healthy":
		status, text = route(request)
	case "hanging":
		select {
		case <-request.Context().Done():
		case <-time.After(10 * time.Second):
		}
	}
	writer.WriteHeader(status)
	fmt.Fprint(writer, text)
}

// work takes the queue in order, whether or not a request's caller is still there. "queue N" makes that N a second.
func work() {
	var credit float64
	last, logged := time.Now(), time.Now()
	for now := range time.Tick(5 * time.Millisecond) {
		mode, _ := os.ReadFile(os.Getenv("CONTROL"))
		var capacity float64
		if _, err := fmt.Sscanf(string(mode), "queue %f", &capacity); err != nil {
			credit = float64(len(queue))
		} else if now.Sub(logged) >= 500*time.Millisecond {
			fmt.Fprintln(os.Stderr, "queue", len(queue))
			logged = now
		}
		for credit += capacity * now.Sub(last).Seconds(); credit >= 1; credit-- {
			select {
			case turn := <-queue:
				close(turn)
			default:
			}
		}
		last = now
	}
}

func main() {
	go work()
	log.Fatal(http.ListenAndServe(os.Getenv("LISTEN"), http.HandlerFunc(serve)))
}
