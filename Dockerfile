# Three targets, described in docs/deployment.md:
#   cpu      serves on the CPU, with no torch (the default)
#   gpu      serves on CUDA, with no torch
#   worker   trains and runs fine-tunes
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
RUN python3 -m venv /opt/topicserve
ENV PATH=/opt/topicserve/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY . .

FROM build AS build-cpu
RUN pip install ".[cpu]"

FROM build AS build-gpu
# Format 1 S2vNTM models need cuDNN, and here there is no torch whose copy it could overwrite.
RUN pip install ".[gpu]" "onnxruntime-gpu[cudnn]"

FROM build AS build-worker
# By default it can train on CUDA. PyTorch's index of CPU builds makes it several GB smaller.
ARG TORCH_INDEX=
RUN pip install -c constraints.txt ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch \
    && runtime=$(python -c "import torch; print('gpu' if torch.version.cuda else 'cpu')") \
    && pip install -c constraints.txt ".[$runtime,train,label]"

FROM ${BASE} AS runtime
RUN useradd --uid 10001 --user-group --no-create-home topicserve \
    && install -d -o topicserve -g topicserve /models
USER 10001:10001
# Nothing is written outside /models and /tmp, so the rest can be read-only.
ENV PATH=/opt/topicserve/bin:$PATH \
    HOME=/tmp \
    TOPICSERVE_STORE=/models \
    TOPICSERVE_LOG_FORMAT=json
ENTRYPOINT ["topicserve"]

FROM runtime AS server
# Beyond loopback, the server does not start without tokens or a client authority.
ENV TOPICSERVE_HOST=0.0.0.0
EXPOSE 50051 9464
HEALTHCHECK --interval=15s --timeout=10s --start-period=5m CMD ["topicserve", "health"]
CMD ["serve"]

FROM runtime AS worker
COPY --from=build-worker /opt/topicserve /opt/topicserve
# It has the container to itself, so it need not leave a core to a server.
ENV TOPICSERVE_WORKER_PRIORITY=normal TOPICSERVE_HEALTH_FILE=/tmp/alive \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
HEALTHCHECK --interval=15s --timeout=10s --start-period=5m \
    CMD ["sh", "-c", "find /tmp/alive -mmin -2 | grep -q ."]
CMD ["worker"]

FROM server AS gpu
# CUDA and cuDNN are among the Python packages. Only the driver comes from the host.
COPY --from=build-gpu /opt/topicserve /opt/topicserve
ENV TOPICSERVE_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM server AS cpu
COPY --from=build-cpu /opt/topicserve /opt/topicserve
ENV TOPICSERVE_DEVICE=cpu
