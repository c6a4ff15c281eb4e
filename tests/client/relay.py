"""A hop between a client and a real server, where a test can make things go wrong."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc


class Relay(grpc.GenericRpcHandler):
    """Passes calls to a real server and records them. It stops and starts in milliseconds."""

    def __init__(self, upstream):
        self.calls = []  # (method, request bytes)
        # Given the method and the context, to delay or abort a call.
        self.before = self.after = lambda method, context: None
        self.target = "127.0.0.1:0"
        self._upstream = grpc.insecure_channel(upstream, [("grpc.max_receive_message_length", -1)])
        self._timer = None
        self.start()

    def start(self):
        options = [("grpc.max_receive_message_length", -1)]
        self._server = grpc.server(ThreadPoolExecutor(8), [self], options=options)
        self.target = f"127.0.0.1:{self._server.add_insecure_port(self.target)}"
        self._server.start()

    def stop(self):
        self._server.stop(None).wait()

    def restart(self, after):
        self.stop()
        self._timer = threading.Timer(after, self.start)
        self._timer.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._timer:
            self._timer.join()
        self.stop()
        self._upstream.close()

    def service(self, details):
        method = details.method.rpartition("/")[2]

        def unary(request, context):
            self.calls.append((method, request))
            self.before(method, context)
            try:
                reply = self._upstream.unary_unary(details.method)(request)
            except grpc.RpcError as error:
                context.set_trailing_metadata(error.trailing_metadata())
                context.abort(error.code(), error.details())
            self.after(method, context)
            return reply

        def stream(request, context):
            self.calls.append((method, request))
            self.before(method, context)
            replies = self._upstream.unary_stream(details.method)(request)
            context.add_callback(replies.cancel)
            yield from replies

        if method == "WatchJob":
            return grpc.unary_stream_rpc_method_handler(stream)
        return grpc.unary_unary_rpc_method_handler(unary)
