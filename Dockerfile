FROM python:3.13-slim AS build
RUN python -m venv /opt/turnlog
COPY . /src
ARG EXTRAS=postgres
RUN /opt/turnlog/bin/pip install --no-cache-dir "/src[$EXTRAS]"

FROM python:3.13-slim
COPY --from=build /opt/turnlog /opt/turnlog
# A new volume at /data takes this folder's owner and mode.
RUN useradd --uid 10001 --user-group turnlog && install -d -o turnlog -g turnlog -m 700 /data
USER 10001:10001
WORKDIR /data
ENV PATH=/opt/turnlog/bin:$PATH TURNLOG_DIR=/data
ENTRYPOINT ["turnlog"]
CMD ["--help"]
