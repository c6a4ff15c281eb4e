# By default a serving image for the CPU, with no torch. Other builds:
#   --build-arg EXTRAS=gpu         serve on CUDA
#   --build-arg EXTRAS=cpu,train   also train and fine-tune
FROM python:3.11-slim AS build
ARG EXTRAS=cpu
COPY . /source
RUN python -m venv /opt/topicserve \
    && /opt/topicserve/bin/pip install --no-cache-dir "/source[${EXTRAS}]"

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home topicserve && install -d -o topicserve /models
COPY --from=build /opt/topicserve /opt/topicserve
USER 10001
# Inside a container the server must listen beyond loopback, which it refuses to do until it is
# given --allow-unauthenticated. See docs/operations.md.
ENV PATH=/opt/topicserve/bin:$PATH TOPICSERVE_STORE=/models TOPICSERVE_HOST=0.0.0.0
EXPOSE 50051 9464
ENTRYPOINT ["topicserve"]
CMD ["serve"]
